source: {type: mainframe, path: in, copybook: record.cpy}
target: {path: target}
load: {mode: incremental_watermark, watermark_column: C, watermark_type: date, watermark_format: yyyyMMdd}
