"""What the network stores share: a URL whose password must never be shown."""

import re
from typing import ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

from .._base.errors import SchedulerConfigurationError, show


def masked(url: str) -> str:
    """Hide all that could be a password, even in text that is no valid URL."""
    url = re.sub(r"(?is)(password\s*=).*", r"\1***", url)
    return re.sub(r"(?s)^([\w+]+://)?.*@", r"\1***@", url)


class NetworkBackend:
    """A server at a URL."""

    schemes: ClassVar[tuple[str, ...]]
    has_clock = True

    def __init__(self, url: str) -> None:
        scheme, _, rest = str(url).strip().partition("://")
        scheme = scheme.lower().partition("+")[0]  # SQLAlchemy's URLs name a driver.
        self._url = f"{scheme}://{rest}"
        self.address = masked(str(url).strip())
        if scheme not in self.schemes:
            raise self._bad_url(f"Begin it with {self.schemes[0]}://")
        # A driver would take part of such a password for the host, and quote it in its errors.
        if rest.count("@") > 1 or re.search("[/?#].*@", rest):
            raise self._bad_url("In a password, write @ as %40, / as %2F, ? as %3F and # as %23")
        try:
            parts = urlsplit(self._url)
            passwords = [parts.password or ""]
            passwords += [value for name, value in parse_qsl(parts.query) if "password" in name]
            self._secrets = {form for each in passwords if each for form in (each, unquote(each))}
            self._parse()
        except SchedulerConfigurationError:
            raise
        except Exception:
            pass  # Raised below, so that this error, which may quote the password, is not chained.
        else:
            return
        raise self._bad_url(f"Write {self.schemes[0]}://user:password@host:port/database")

    def _parse(self) -> None:
        """Have the driver check the URL, without connecting."""
        raise NotImplementedError

    def _bad_url(self, remedy: str) -> SchedulerConfigurationError:
        return SchedulerConfigurationError(
            f"The store URL {show(self.address)} is wrong. {remedy}."
        )

    def check(self) -> None:
        """Do nothing: a server that is down now may be up later."""

    def redact(self, text: str) -> str:
        """Take the password out of a driver's message."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text
