# Appends the events that are newer than the last run's to a Delta table.
# Run it twice: the second run loads nothing. Add a line with a later `updated_at`, and only that line loads.
name: events
source:
  type: jsonfile
  path: events
load:
  mode: incremental_watermark
  watermark_column: updated_at
  watermark_type: timestamp
  watermark_format: "yyyy-MM-dd'T'HH:mm:ss[.SSS]XXX"
target:
  type: delta
  path: lake/events
