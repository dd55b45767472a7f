include: "pipeline/steercut/workflow/Snakefile"
workflow.default_target = "all"
