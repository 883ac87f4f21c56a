"""The rules that a policy is compared with, some rewritten from other projects' descriptions."""
