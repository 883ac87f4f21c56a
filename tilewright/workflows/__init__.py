"""Plain functions that join the other packages. Assets, commands and the API call these."""
