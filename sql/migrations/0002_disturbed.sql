-- Whether the device was busy or throttling when the row was timed. Null if nothing watched for it.
ALTER TABLE measurements ADD COLUMN disturbed BOOLEAN;
