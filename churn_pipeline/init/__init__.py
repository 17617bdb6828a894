"""`churn init`: from a company's tables to a commented `churn.toml`.

Every decision is made in the same way. Names propose candidates, the data give evidence, and what stays open is a
question. `propose.py` takes the steps in order.

| part      | modules                                       | job                                                     |
|-----------|-----------------------------------------------|---------------------------------------------------------|
| names     | `names`, with `names.toml` and `vendors.toml` | the candidates for each role                            |
| evidence  | `tables`, `profile`, `column`, `timeline`     | a sample of each table, and how its values behave       |
|           | `links`                                       | how the tables join                                     |
| decisions | `definition`, `customer`                      | the table that defines churn, and who its customers are |
|           | `subscriptions`, `states`, `events`, `labels` | each shape of table: how it is recognised, and its keys |
|           | `static`, `revenue`, `campaign`               | features, amounts, and what the call list needs         |
| questions | `unexplained_values`, `unexplained_tables`    | what the config leaves out that could change who churns |
|           | `proposal`                                    | keys, reasons and questions, written as TOML            |
"""
