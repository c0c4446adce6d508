"""Where temporaries and constants are stored, and in which layout."""
