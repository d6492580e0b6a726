"""What the network stores share: a URL whose password must never be shown."""

import re
from typing import ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

from .._base.errors import SchedulerConfigurationError, show


def masked(url: str) -> str:
    """Hide all that could be a password, even in text that is no valid URL."""
    url = re.sub(r"(?is)(password\s*=).*", r"\1***", url)
    return re.sub(r"(?s)^([\w+]+://)?.*@", r"\1***@", url)


def url_text(url: object) -> str:
    """Return a URL as text. `str()` of SQLAlchemy's `URL` would have *** for the password."""
    if not hasattr(url, "render_as_string"):
        return str(url).strip()
    base, mark, query = url.render_as_string(hide_password=False).partition("?")
    return f"{base.replace(' ', '%20')}{mark}{query.replace('+', '%20')}"  # libpq knows only %20.


class NetworkBackend:
    """The base of the backends that connect to a server at a URL."""

    schemes: ClassVar[dict[str, str]]
    """Each scheme that we take, and the driver's name for it. The usual one comes first."""
    has_clock = has_hints = True

    def __init__(self, url: object) -> None:
        url = url_text(url)
        self.address = masked(url)
        given, _, rest = url.partition("://")
        if not (scheme := self._scheme(given.lower())):
            raise self._bad_url(f"Begin it with one of {'://, '.join(self.schemes)}://")
        # A driver would take part of such a password for the host, and quote it in its errors.
        if rest.count("@") > 1 or re.search("[/?#].*@", rest):
            raise self._bad_url("In a password, write @ as %40, / as %2F, ? as %3F and # as %23")
        if ":***@" in rest:
            raise self._bad_url("Its password is ***. Pass SQLAlchemy's URL itself, not str(url)")
        base, _, query = rest.partition("?")
        self._url = f"{scheme}://{base}"
        if not self._is_valid():
            raise self._bad_url(f"Write {scheme}://user:password@host:port/database")
        # One option at a time, to name the wrong one without quoting the driver.
        for option in filter(None, map(self._option, query.split("&"))):
            self._url += ("&" if "?" in self._url else "?") + option
            if not self._is_valid():
                name = option.partition("=")[0]
                # Do not name an option that the address hides: it may be the rest of a password.
                which = f"the option {show(name)}" if name in self.address else "a later option"
                raise self._bad_url(
                    f"The driver does not know {which} for {scheme}://, or refuses its value. "
                    "Correct it or remove it"
                )

    def _scheme(self, given: str) -> str | None:
        """Return the driver's name for a scheme, if we take it."""
        return self.schemes.get(given)

    def _option(self, option: str) -> str | None:
        """Translate a URL's `name=value` for the driver, or return `None` to drop it.

        The option may have been written for another library.
        """
        raise NotImplementedError

    def _parse(self) -> None:
        """Have the driver check the URL, without connecting."""
        raise NotImplementedError

    def _is_valid(self) -> bool:
        """Tell whether the driver accepts the URL, and note its passwords for `redact`.

        The driver's error is swallowed, because it may quote a password.
        """
        try:
            parts = urlsplit(self._url)
            passwords = [parts.password or ""]
            passwords += [value for name, value in parse_qsl(parts.query) if "password" in name]
            self._secrets = {form for each in passwords if each for form in (each, unquote(each))}
            self._parse()
        except SchedulerConfigurationError:
            raise
        except Exception:
            return False
        return True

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
