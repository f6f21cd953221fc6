CREATE TYPE scan_status AS ENUM ('running', 'succeeded', 'purged');

CREATE TABLE security_scans (
  id bigint PRIMARY KEY,
  status scan_status NOT NULL,
  created_at timestamptz NOT NULL
);
CREATE INDEX ON security_scans (created_at);

CREATE TABLE security_findings (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  scan_id bigint NOT NULL REFERENCES security_scans,
  title text NOT NULL
);
CREATE INDEX ON security_findings (scan_id);

-- One scan a day for 120 days, each with 50 findings.
INSERT INTO security_scans
SELECT day, 'succeeded', now() - day * interval '1 day' + interval '12 hours' FROM generate_series(1, 120) day;

INSERT INTO security_findings (scan_id, title)
SELECT id, 'Finding ' || n FROM security_scans, generate_series(1, 50) n;
