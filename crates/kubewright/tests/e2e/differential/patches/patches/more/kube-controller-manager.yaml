metadata: {labels: {from: subdirectory}}
