"""Decides where a webhook may go. A merchant's URL must not lead into our own network."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from pydantic import HttpUrl

_NAT64 = IPv6Network("64:ff9b::/96")
_AZURE_HOST_AGENT = IPv4Address("168.63.129.16")  # it looks public, but it is internal on Azure


def is_allowed(address: str, *, allow_loopback: bool) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address) and ip.ipv4_mapped:
        ip = ip.ipv4_mapped
    return allow_loopback if ip.is_loopback else _is_public(ip)


def _is_public(ip: IPv4Address | IPv6Address) -> bool:
    if isinstance(ip, IPv6Address):
        # A gateway passes these on to the IPv4 address inside them.
        if ip in _NAT64:
            return _is_public(IPv4Address(ip.packed[-4:]))
        if ip.sixtofour or ip.teredo or ip.is_site_local:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or ip == _AZURE_HOST_AGENT)


def url_problem(url: HttpUrl, *, allow_loopback: bool) -> str | None:
    """Says why the URL is refused, if it is. A host name's address is checked later, on each connection."""
    if url.username or url.password:
        return "Leave the user name and password out. The signature proves who is calling."
    host = (url.host or "").strip("[]")
    try:
        ip = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        ip = None
    if ip and not is_allowed(str(ip), allow_loopback=allow_loopback):
        return "Webhooks go only to public addresses."
    if url.scheme != "https" and not (ip and ip.is_loopback):
        return "Use https, because a webhook holds account and phone numbers."
    return None
