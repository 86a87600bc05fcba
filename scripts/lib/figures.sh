# shellcheck shell=bash
# The few statistics that scripts/bench prints. `halobench report` gives the full picture.

# shellcheck disable=SC2016 # This is awk.
read_rows='
    function cell(name, parts) { return split(name, parts, "/") == 2 ? $at[parts[1]] / $at[parts[2]] : $at[name] }
    function case_name(columns, n, i, name) {
        n = split(key, columns, " "); for (i = 1; i <= n; i++) if (cell(columns[i]) != "") name = name " " cell(columns[i])
        return substr(name, 2)
    }
    function sort(list, n, i, j, held) {
        for (i = 2; i <= n; i++) for (j = i; j > 1 && list[j - 1] > list[j]; j--) { held = list[j]; list[j] = list[j - 1]; list[j - 1] = held }
    }
    function median(list, n) { sort(list, n); return (list[int((n + 1) / 2)] + list[int(n / 2) + 1]) / 2 }
    { gsub(/"[^"]*"/, "") }
    NR == 1 { for (i = 1; i <= NF; i++) at[$i] = i; next }
'

# Usage: medians FILE COLUMN...
# A line for each label, or for each value of the columns in KEY. A column may be a ratio, as in a/b.
medians() {
    awk -F, -v key="${KEY:-label}" -v wanted="${*:2}" "$read_rows"'
        {
            name = case_name()
            if (!(name in count)) order[++names] = name
            n = ++count[name]; columns = split(wanted, column, " ")
            for (i = 1; i <= columns; i++) value[name, i, n] = cell(column[i]) + 0
        }
        END {
            printf "%-36s", key; for (i = 1; i <= columns; i++) printf " %24s", column[i]; print ""
            for (k = 1; k <= names; k++) {
                printf "%-36s", name = order[k]
                for (i = 1; i <= columns; i++) {
                    for (n = 1; n <= count[name]; n++) list[n] = value[name, i, n]
                    printf " %24.3f", median(list, count[name])
                }
                print ""
            }
        }' "$1"
}

# Usage: paired FILE COLUMN BASE OTHER
# The median ratio of the nth values of two cases, named as by `medians`, with the sign test's 95% interval.
paired() {
    awk -F, -v key="${KEY:-label}" -v column="$2" -v base="$3" -v other="$4" "$read_rows"'
        { name = case_name(); time[name, ++count[name]] = cell(column) }
        END {
            for (n = 1; n <= count[other]; n++) list[n] = time[other, n] / time[base, n]
            n--; middle = median(list, n); low = int((n + 1) / 2 - 0.98 * sqrt(n)); if (low < 1) low = 1
            printf "%s / %s: %.4f (%.4f to %.4f), %d pairs\n", other, base, middle, list[low], list[n + 1 - low], n
        }' "$1"
}
