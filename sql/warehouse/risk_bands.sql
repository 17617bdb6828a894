-- One row per band of the ranking and outcome, which is fine enough for every measure of performance.
-- With up to 10,000 customers, each is a band.
with banded as (
    select churned, churn_probability, ntile(10000) over (order by churn_probability desc, customer_id) as band
    from {{ outcomes }}
    where churned is not null and risk_decile is not null
)

select churned, favg(churn_probability) as risk, count(*)::double as weight
from banded
group by band, churned
order by band, churned
