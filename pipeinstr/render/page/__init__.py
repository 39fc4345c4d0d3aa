"""HTML pages: one file each, with no network and no build step."""
