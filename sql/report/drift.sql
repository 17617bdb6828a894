-- The current cutoff's drift in plain words, largest first.
select
    feature,
    coalesce(label, feature) as label,
    stability_index,
    level,
    training_mean,
    current_mean
from drift
left join feature_importance using (cutoff_date, feature)
where cutoff_date = $1
order by stability_index desc, feature
