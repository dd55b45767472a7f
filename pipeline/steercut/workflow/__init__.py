"""The Snakemake workflow: what to build (plan), the rules, and what each rule does (jobs)."""
