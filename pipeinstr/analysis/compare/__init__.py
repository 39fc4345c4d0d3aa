"""Sets launches side by side: two versions, or the settings of a sweep."""
