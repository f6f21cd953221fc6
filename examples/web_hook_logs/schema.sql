CREATE TABLE tenants (
  id bigint PRIMARY KEY,
  name text NOT NULL,
  retention_days integer CHECK (retention_days >= 0)
);

CREATE TABLE web_hook_logs (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  tenant_id bigint NOT NULL REFERENCES tenants,
  response_status smallint NOT NULL,
  created_at timestamptz NOT NULL
);
CREATE INDEX ON web_hook_logs (created_at);

INSERT INTO tenants VALUES (1, 'free', 7), (2, 'standard', NULL), (3, 'audited', 90), (4, 'private', 0);

-- One log a day for 100 days, for each tenant.
INSERT INTO web_hook_logs (tenant_id, response_status, created_at)
SELECT id, 200, now() - day * interval '1 day' + interval '12 hours' FROM tenants, generate_series(1, 100) day;
