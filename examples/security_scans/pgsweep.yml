# Mark, then purge. A scan older than 90 days is marked as purged, so the application stops
# showing its findings at once. The findings themselves go afterwards, at a fixed pace.
purges:
  stale_scans:
    table: security_scans
    older_than: {column: created_at, age: 90d}
    set: {status: purged}
    every: 1d

  stale_findings:
    table: security_findings
    where: scan_id IN (SELECT id FROM security_scans WHERE status = 'purged')
    after: stale_scans
    batch_size: 10000
    interval: 120s
    vacuum: true
