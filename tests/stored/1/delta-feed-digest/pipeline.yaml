source: {type: delta-cdf, path: source}
target: {path: target}
load: {mode: cdc, cdc: {preset: delta_cdf}}
write: {match_keys: [id]}
