spec: {strategy: {type: Recreate, rollingUpdate: null}}
