metadata: {labels: {from: subfolder}}
