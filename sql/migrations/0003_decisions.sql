-- One row per user's decision: a withdrawn load, or a finding accepted as the new baseline.
CREATE TABLE decisions (
    decided_at TIMESTAMP NOT NULL,
    kind VARCHAR NOT NULL,
    target VARCHAR,
    subject VARCHAR NOT NULL,  -- what it is about, as a JSON object whose keys depend on the kind
    reason VARCHAR NOT NULL
);
