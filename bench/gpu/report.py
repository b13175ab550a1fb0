"""The table that ends a run."""

import statistics

from bench.gpu.records import Record


def summary(records: list[Record]) -> str:
    ceilings = next((record for record in records if "bytes_per_second" in record), None)
    lines = [_trial_line(record) for record in records if "times" in record]
    by_work: dict[str, list[Record]] = {}
    for record in records:
        if "seconds" in record:
            by_work.setdefault(record["work"], []).append(record)
    if by_work:
        lines.append(
            f"{'work':27}{'shape':27}{'ms':>8}{'pass ms':>8}{'of copy':>8}{'error':>7}"
            f"{'peer ms':>9}{'ratio':>7}  peer"
        )
    lines += [_race_line(record, ceilings) for group in by_work.values() for record in group]
    for work, group in by_work.items():
        if ratios := [_fastest_peer(r)[0] / r["seconds"] for r in group if any(r.get("peers", {}).values())]:
            mean = statistics.geometric_mean(ratios)
            lines.append(f"{work}: mean {mean:.2f}x, least {min(ratios):.2f}x over {len(ratios)} shapes")
    if ceilings:
        lines.append(
            f"{ceilings['card']}: copy {ceilings['bytes_per_second'] / 1e9:.0f} GB/s, "
            f"gemm {ceilings['f4_flops'] / 1e12:.1f} (f32) "
            f"and {ceilings['f8_flops'] / 1e12:.1f} (f64) TFLOP/s"
        )
    lines += [f"FAILED {r['work']} {r['shape']}: {r['failure']}" for r in records if r["failure"]]
    return "\n".join(lines)


def _fastest_peer(record: Record) -> tuple[float, str]:
    times = ((time, name) for name, time in record.get("peers", {}).items() if time)
    return min(times, default=(float("nan"), "none"))


def _race_line(record: Record, ceilings: Record | None) -> str:
    (time, name), own, alone = _fastest_peer(record), record["seconds"], record.get("pass_seconds")
    share = f"{record['bytes'] / own / ceilings['bytes_per_second']:.0%}" if ceilings and alone else ""
    error = f"{record['error']:.0e}" if "error" in record else ""
    failed = "".join(f", {peer} failed" for peer, result in record.get("peers", {}).items() if result is None)
    return (
        f"{record['work']:27}{record['shape']:27}{1e3 * own:8.2f}{f'{1e3 * alone:.2f}' if alone else '':>8}"
        f"{share:>8}{error:>7}{1e3 * time:9.2f}{time / own:7.1f}  {name}{failed}"
    )


def _trial_line(record: Record) -> str:
    times = (
        f"{value}: {f'{1e3 * time:.2f}' if time else 'failed'}" for value, time in record["times"].items()
    )
    return f"{record['work']:36}{record['shape']:21}{'  '.join(times)}"
