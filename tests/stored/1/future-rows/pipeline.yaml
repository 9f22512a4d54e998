source: {type: csv, path: in}
target: {path: target}
load: {mode: incremental_watermark, watermark_column: c, watermark_type: date, watermark_format: dd.MM.yyyy}
