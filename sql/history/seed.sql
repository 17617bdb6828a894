{# A customer's stable 32-bit number. It comes from MD5, which no release of any library changes. #}
(md5_number_lower({{ id }}) >> 32)
