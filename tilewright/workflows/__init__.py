"""Plain functions that join the packages below. Assets and commands only call these."""
