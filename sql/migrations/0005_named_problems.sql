-- A named problem's sizes and tags, as JSON objects. Null for a built-in op, which has columns.
ALTER TABLE measurements ADD COLUMN dims VARCHAR;
ALTER TABLE measurements ADD COLUMN tags VARCHAR;
-- The workgroups of the instance's launch grid. Null if it is not known.
ALTER TABLE measurements ADD COLUMN programs BIGINT;
-- The schema that the row was stored under. Null before 5, when device models with the same
-- architecture and CU count shared one target.
ALTER TABLE measurements ADD COLUMN schema_version INTEGER;
