name: stored
source: {type: postgres, connection: "${DATABASE}", table: t}
load: {mode: cdc, cdc: {preset: postgres_log}}
target: {path: target}
