# Parsing opens no connection, so the token and the endpoint are placeholders.
store:
  target: test
  outputs:
    test:
      type: bigquery
      method: oauth-secrets
      token: fake
      project: p
      dataset: analytics
      api_endpoint: http://127.0.0.1:9
