-- Reading a time in any spelling, field by field. `from_parts(time_parts('14 févr. 2024'), true)` is that day.

-- The three fields of the date are `a`, `b` and `c`, in the order written.
create or replace temp macro time_parts(tidied) as regexp_extract(
    regexp_replace(
        regexp_replace(
            regexp_replace(lower(tidied), '\pZ', ' ', 'g'), '^(\d\d)([a-z]{3})(\d{2,4}):?', '\1-\2-\3 '
        ),
        '^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)', '\1-\2-\3t\4:\5:\6'
    ),
    '^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?'
    || '(\d{4}|\d\d?|\pL{3,9})(?:st|nd|rd|th)?(?:[-/.年] ?| +(?:of |de )?)'
    || '(\d\d?|\pL{3,10})(?:st|nd|rd|th)?(?:[-/.月] ?|\.?,? +(?:de )?)(\d{4}|\d\d?)[.日]?'
    || '(?:(?:t|,? +(?:at +)?)(\d\d?)[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))? *(?:([ap])\.?m\.?)?'
    || ' *(z|utc|gmt)? ?(?:([+-])(\d\d?):?(\d\d)?)?(?: utc| \(\D+\))?)? ?$',
    ['a', 'b', 'c', 'hour', 'minute', 'second', 'half', 'utc', 'sign', 'offset_hours', 'offset_minutes']
);

{% set months = [
    "jan january janv janvier januar ene enero janeiro gen gennaio januari",
    "feb february februar febrero fév févr février fevr fev fevereiro febbraio februari",
    "mar march mars marzo mär märz mrz março mrt maart", "apr april avr avril abr abril aprile",
    "may mai mayo maio mag maggio mei", "jun june juni junio juin junho giu giugno",
    "jul july juli julio juil juillet julho lug luglio", "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set setembro settembre",
    "oct october octobre octubre okt oktober out outubro ott ottobre", "nov november novembre noviembre novembro",
    "dec december déc décembre dez dezember dic diciembre dezembro dicembre"] %}
-- The month's name is looked up in a list of "name:number".
create or replace temp macro month_number(field) as if(field < 'a', field, nullif(split_part(
    '{% for names in months %} {{ names.split() | join(":%02d " % loop.index) }}:{{ "%02d" % loop.index }}{% endfor %}',
    ' ' || field || ':', 2
)[:2], ''));

create or replace temp macro full_year(field) as
    case length(field) when 4 then field when 2 then if(field < '69', '20', '19') || field end;

create or replace temp macro iso_day(p, day_first) as case
    when p.a < 'a' and length(p.a) = 4 then if(length(p.c) <= 2, p.a || '-' || month_number(p.b) || '-' || p.c, null)
    when p.a < 'a' and (day_first or p.b >= 'a') then full_year(p.c) || '-' || month_number(p.b) || '-' || p.a
    else full_year(p.c) || '-' || month_number(p.a) || '-' || p.b
end;

create or replace temp macro iso_clock(p) as if(p.hour = '', '', ' ' || case
    when p.half = '' then p.hour
    when p.hour::int <= 12 then (p.hour::int % 12 + if(p.half = 'p', 12, 0))::varchar
end || ':' || p.minute || ':' || if(p.second = '', '00', replace(p.second, ',', '.')));

create or replace temp macro offset_minutes(p) as
    if(p.sign = '-', -1, 1) * (('0' || p.offset_hours)::int * 60 + ('0' || p.offset_minutes)::int);

create or replace temp macro from_parts(p, day_first) as list_transform(
    [try_cast(iso_day(p, day_first) || iso_clock(p) as timestamp)],
    lambda clock: if(p.utc = '' and p.sign = '', clock, local_time(clock - to_minutes(offset_minutes(p))))
)[1];
