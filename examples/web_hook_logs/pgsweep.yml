# Each tenant keeps its web hook logs for its own number of days, or for 30 if it has set none.
purges:
  expired_web_hook_logs:
    table: web_hook_logs
    # No tenant keeps less than a day, whatever its setting says.
    older_than: {column: created_at, age: 1d}
    where: >-
      created_at < now() - interval '1 day' * coalesce(
        (SELECT retention_days FROM tenants WHERE tenants.id = web_hook_logs.tenant_id), 30)
    every: "0 3 * * *"
