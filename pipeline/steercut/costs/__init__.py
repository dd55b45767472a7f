"""Learn and predict how strongly pairs of superpixels attract."""
