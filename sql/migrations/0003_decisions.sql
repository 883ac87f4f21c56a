-- One row per thing that someone decided on: a withdrawn load, an accepted baseline.
CREATE TABLE decisions (
    decided_at TIMESTAMP NOT NULL,
    kind VARCHAR NOT NULL,
    target VARCHAR,
    subject VARCHAR NOT NULL,  -- what it is about, as a JSON object whose keys depend on the kind
    reason VARCHAR NOT NULL
);
