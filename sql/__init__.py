"""The SQL, as files. `churn_pipeline.engine.render` fills in their column lists."""
