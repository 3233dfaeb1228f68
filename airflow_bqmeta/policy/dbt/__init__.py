"""What a dbt manifest adds to a policy: limits, owners, dependencies and exposures."""
