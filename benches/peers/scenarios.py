"""The faults. Each plays one trial, and returns the client's pause or total wait in seconds."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import NamedTuple

from network import BLACKHOLE, CLOSER, HTTP, LIVE, MUTE, PROXY, REFUSED
from trial import PADDING, Trial

Play = Callable[[Trial], Awaitable[float]]


class Scenario(NamedTuple):
    play: Play
    target: float
    """The most seconds that redial may take, as a producer or a consumer."""
    is_path_fault: bool = False
    """The path in use dies or worsens without a word. Consumers are put through these too."""
    has_silence: bool = True
    """Some address does not answer. Where all do, short timeouts are not tried."""


def start_up(*octets: int) -> Play:
    async def play(trial: Trial) -> float:
        trial.host.publish(*octets)
        start = monotonic()
        await trial.launch()
        await trial.step()
        return monotonic() - start

    return play


async def late_dns(trial: Trial) -> float:
    await trial.launch()
    published = monotonic() + 4
    asyncio.get_running_loop().call_at(published, trial.host.publish, LIVE)
    await trial.step()
    return monotonic() - published


async def ip_dies(trial: Trial) -> float:
    await trial.warm(LIVE, LIVE + 1)
    await trial.host.spoil(await trial.host.busiest_address(), "dead")
    return await trial.flow(3)


async def dns_moves(trial: Trial) -> float:
    await trial.warm(LIVE)
    trial.host.publish(LIVE + 1)
    await trial.host.spoil(trial.host.ip(LIVE), "dead")
    return await trial.flow(3)


async def nat_forgets(trial: Trial) -> float:
    await trial.warm(LIVE)
    await trial.host.forget_flows()
    return await trial.flow(3)


async def proxy_hangs(trial: Trial) -> float:
    await trial.warm(PROXY)
    trial.host.publish(PROXY, LIVE)
    await trial.flow(7)
    trial.host.hub.freeze(trial.host.ip(PROXY))
    return await trial.flow(3)


async def flow_hangs(trial: Trial) -> float:
    """The only address is a balancer. Its open flows hang, as when their backend dies; new ones work."""
    await trial.warm(PROXY)
    await trial.host.hang_flows()
    return await trial.flow(3)


async def mtu_hole(trial: Trial) -> float:
    """The address in use starts to drop large packets, so it still answers a handshake."""
    trial.padding = PADDING
    await trial.warm(LIVE, LIVE + 1)
    await trial.host.spoil(await trial.host.busiest_address(), "narrow")
    return await trial.flow(3)


async def lossy_path(trial: Trial) -> float:
    """The address in use loses a fifth of the packets sent to it, and the other none."""
    await trial.warm(LIVE, LIVE + 1)
    await trial.host.spoil(await trial.host.busiest_address(), "lossy")
    return await trial.total_wait()


async def slow_path(trial: Trial) -> float:
    """The proxy in use adds 150 ms to each request, and the other nothing."""
    await trial.warm(PROXY, PROXY + 1)
    trial.host.hub.delays[await trial.host.busiest_address()] = 0.15
    return await trial.total_wait()


async def dns_down(trial: Trial) -> float:
    """The connection is reset once DNS has been silent for longer than the JVM caches an answer."""
    await trial.warm(LIVE)
    trial.host.set_zone("silent")
    await trial.flow(32)
    await trial.host.reset_flows()
    return await trial.flow(3)


async def broker_stalls(trial: Trial) -> float:
    """The only address stalls for 3 s. Returns the wait beyond that, and notes a dropped connection."""
    await trial.warm(PROXY)
    port = (await trial.host.flows())[0].port
    trial.host.hub.freeze(trial.host.ip(PROXY))
    asyncio.get_running_loop().call_later(3, trial.host.hub.thaw, trial.host.ip(PROXY))
    longest = await trial.flow(2)
    trial.dropped = port not in [flow.port for flow in await trial.host.flows()]
    return max(longest - 3, 0)


SCENARIOS = {
    "ip-dies": Scenario(ip_dies, 0.08, is_path_fault=True),
    "dns-moves": Scenario(dns_moves, 0.08, is_path_fault=True),
    "nat-forgets": Scenario(nat_forgets, 0.08, is_path_fault=True),
    "proxy-hangs": Scenario(proxy_hangs, 0.15, is_path_fault=True),
    "flow-hangs": Scenario(flow_hangs, 0.15, is_path_fault=True),
    "mtu-hole": Scenario(mtu_hole, 0.1, is_path_fault=True),
    "lossy-path": Scenario(lossy_path, 1.2, is_path_fault=True),
    "slow-path": Scenario(slow_path, 1.5, is_path_fault=True, has_silence=False),
    "dns-down": Scenario(dns_down, 0.2, has_silence=False),
    "broker-stalls": Scenario(broker_stalls, 0.2),
    "healthy": Scenario(start_up(LIVE), 0.15, has_silence=False),
    "refused-first": Scenario(start_up(REFUSED, LIVE), 0.15, has_silence=False),
    "closer-first": Scenario(start_up(CLOSER, LIVE), 0.15, has_silence=False),
    "http-first": Scenario(start_up(HTTP, LIVE), 0.15, has_silence=False),
    "blackhole-first": Scenario(start_up(BLACKHOLE, LIVE), 0.25),
    "blackhole-x3": Scenario(
        start_up(BLACKHOLE, BLACKHOLE + 1, BLACKHOLE + 2, LIVE), 0.45
    ),
    "mute-first": Scenario(start_up(MUTE, LIVE), 0.25),
    "late-dns": Scenario(late_dns, 1.2, has_silence=False),
}
