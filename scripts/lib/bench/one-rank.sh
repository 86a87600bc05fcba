# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # It shares its variables with scripts/bench.
# One rank: the engines, the scheduler and the footprint.

speed_on_host() {
    local threads block common
    for threads in 1 2; do
        common=(-a -i 64 --threads "$threads")
        for block in 512 128; do square "batched 4096/$block threads $threads" 1 4096 "$block" "${common[@]}"; done
        for block in 256 128; do
            square "dataflow 4096/$block threads $threads" 1 4096 "$block" "${common[@]}" --engine dataflow
        done
        square "per-chare 4096/512 threads $threads" 1 4096 512 "${common[@]}" --engine per-chare
        measure "awkward threads $threads" 1 jacobi-overdecomp -W 4099 -H 4001 -w 250 -h 130 "${common[@]}"
        measure "3D 256/64 chares threads $threads" 1 jacobi3d -c 64 "${common[@]}"
    done
    square "staged 4096/512 threads 2" 1 4096 512 -i 64 --threads 2
}

speed_on_cuda() {
    local block verify chares
    for block in 512 128; do square "batched 4096/$block" 1 4096 "$block" -a -i 500; done
    square "batched 1024/256" 1 1024 256 -a -i 2000
    for block in 128 256; do
        for verify in field full; do
            square "dataflow 16384/$block $verify" 1 16384 "$block" -a --engine dataflow --verify "$verify"
        done
    done
    square "per-chare 4096/512" 1 4096 512 -a --engine per-chare
    square "per-chare 4096/128" 1 4096 128 -a -i 30 --engine per-chare
    square "staged 4096/512" 1 4096 512 -i 500
    measure "awkward" 1 jacobi-overdecomp -W 4099 -H 4001 -w 250 -h 130 -a -i 500
    for chares in 64 512; do measure "3D 512/$chares chares" 1 jacobi3d -c "$chares" -a; done
}

run_yardstick() {
    if have nvcc; then
        local yardstick=${TMPDIR:-/tmp}/yardstick.$$
        nvcc -O3 -std=c++17 -arch=native "$root/tools/yardstick.cu" -o "$yardstick"
        { "$yardstick" 16384 128 256 512 && "$yardstick" 4096 128 512 && "$yardstick" 1024 256; } | tee "$results/yardstick.txt"
        rm "$yardstick"
    else
        say "skipping the yardstick: there is no nvcc"
    fi
}

group_speed() {
    stop_mps
    repeatedly "speed_on_$device"
    [[ $device == host ]] || run_yardstick
    medians "$rows" avg_iter_us floor_us avg_iter_us/floor_us sched_ns_per_chare_iter
}

each_chare_count() {
    local grid=4096 across engine
    [[ $device == host ]] || grid=16384
    for across in 4 8 16 32 64 128; do
        for engine in batched dataflow per-chare; do
            [[ $engine != per-chare ]] || ((across <= 64)) || continue
            square "" 1 "$grid" $((grid / across)) -a -i 32 -u 4 --engine "$engine"
        done
    done
}

group_overdecomp() {
    stop_mps
    repeatedly each_chare_count
    KEY="engine chares" medians "$rows" avg_iter_us avg_iter_us/floor_us
}

small_blocks() {
    local across
    for across in 8 32 128 256; do
        square "$((across * across)) chares" 1 $((16 * across)) 16 -a -i $((4000000 / across / across / 2 + 30))
    done
}

group_scheduler() {
    repeatedly small_blocks
    medians "$rows" sched_ns_per_chare_iter
}

group_footprint() {
    local iterations program=("$PROGRAMS/jacobi-overdecomp" --device "$device" -a)
    stop_mps
    {
        TIMEFORMAT="a default -a run: %R s"
        { time "${program[@]}" --csv "$rows" >/dev/null; } 2>&1
        [[ $device == cuda ]] || need "GNU time" time "" test -x /usr/bin/time
        [[ $device == cuda ]] || for iterations in 20 2000; do
            /usr/bin/time -f "4096/512, --verify messages, $iterations iterations: peak %M KiB" \
                "${program[@]}" -w 512 -h 512 --verify messages -i "$iterations" --csv "$rows" 2>&1 >/dev/null
        done
    } | tee "$results/footprint.txt"
}
