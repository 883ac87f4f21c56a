-- The branch that the row was imported or timed for. Null for the main history.
ALTER TABLE measurements ADD COLUMN branch VARCHAR;
