-- Whether the device was busy or throttling when the row was timed. Null if it was not monitored.
ALTER TABLE measurements ADD COLUMN disturbed BOOLEAN;
