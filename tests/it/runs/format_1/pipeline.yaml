# `t/` is what the first release made of `in/`.
name: orders
source: {type: jsonfile, path: in}
load:
  mode: cdc
  watermark_column: w
  watermark_inclusive: true
  cdc: {operation_column: op, update_value: U, sequence_columns: [seq]}
write: {match_keys: [k]}
target: {path: t}
