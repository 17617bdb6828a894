-- Gives a form to the samples that are numbers, or that can be neither numbers nor times.
create or replace temp table samples as
with readings as (
    select
        *,
        if(form is null and expected not in ('time', 'end'), text, null) as candidate,
        read_number(candidate, '.') as with_point,
        read_number(candidate, ',') as with_comma
    from samples
)

select * exclude (candidate, with_point, with_comma) replace (case
    when candidate is null then form
    when expected = 'maybe_time' and regexp_full_match(text, '([34]\d{4}|20[0-4]\d[01]\d|[1-9]\d{7,18})(\.0)?') then null
    when expected = 'maybe_time' and text = '0' then 'zero'
    when regexp_full_match(text, '0\d+|\d{16,}|\d+E\d+') then 'code'
    when regexp_full_match(text, '1[0-2]|\d') then 'small_integer'
    when with_point = with_comma then 'integer'
    when with_point is not null and with_comma is not null
        then if(contains(text, ','), 'comma_or_thousands', 'point_or_thousands')
    when with_point is not null then 'point'
    when with_comma is not null then 'comma'
    when expected = 'maybe_time' and regexp_full_match(text, '(19|20)\d\d-[01]\d') then null
    when regexp_full_match(text, '\d+ ?(\+|(-|–|to) ?\d+|or \w+)|[<>≤≥]=? ?\d+') then 'band'
    {% if not date_formats %}
    when not regexp_matches(text, '(19|20|99)\d\d|\d[-/.]\w+[-/.]\d\d|^\d+ \pL+ \d\d$') then 'text'
    {% endif %}
    -- 1.2.10 is a version.
    when regexp_full_match(text, '\d\d?\.\d\d?\.\d\d') and length(text) < 8 then 'text'
end as form)
from readings
