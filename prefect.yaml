# For teams with Prefect workers: set the three marked values, then run `prefect deploy --all`.
# Workers need churn-pipeline installed and the project's folder on a disk that lasts between runs.
name: churn-pipeline

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: &project /srv/churn  # the folder that holds churn.toml, as workers see it

deployments:
  - name: monthly
    entrypoint: churn_pipeline.flows.monthly_score
    parameters:
      project: *project
    schedules:
      - cron: "0 6 1 * *"
        timezone: UTC  # the `timezone` of churn.toml
    concurrency_limit: 1
    work_pool: &pool
      name: churn  # your work pool

  - name: on-demand
    entrypoint: churn_pipeline.flows.backfill
    parameters:
      project: *project
    work_pool: *pool
