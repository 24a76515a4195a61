from ovship.cli.output import Output
from ovship.progress import human_bytes


def doctor(out: Output) -> None:
    """Show versions, devices, memory and disk, and catch a broken install.

    Example: ovship doctor --json
    """
    from ovship.doctor import diagnose

    found = diagnose()
    rows = {
        **{package: version or "missing" for package, version in found.versions.items()},
        "default target": found.default_target,
        "targets installed": ", ".join(found.ready_targets),
        **{f"device {name}": description for name, description in found.devices.items()},
        "memory": f"{human_bytes(found.memory_available_bytes)} available",
        "disk": f"{human_bytes(found.disk_free_bytes)} free for {found.home}",
    }
    document = {name: value for name, value in vars(found).items() if name != "problem"}
    out.result(document, *(f"{name:<20} {value}" for name, value in rows.items()), error=found.problem)
