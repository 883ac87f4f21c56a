# Stands in for a benchmark: bench.sh M N K TILE_M SPLIT_K prints a made-up time.
echo "{\"time_us\": $(( ($1 + $4 - 1) / $4 * ($4 + 24) * $2 * $3 / $5 / 4096 + 90 * $5 ))}"
