# A project that is only ever parsed, for its manifest. See ../write_manifests.py.
# It keeps to the spellings that dbt 1.8 knows, which later versions still accept.
name: store
version: "1.0.0"
config-version: 2
profile: store
