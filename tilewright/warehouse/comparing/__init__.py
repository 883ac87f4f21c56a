"""Sets two dates, versions or targets side by side."""
