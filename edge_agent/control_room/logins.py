"""The console's logins: people's passwords, programs' tokens, and the slow-down for guessing."""

import hashlib
import hmac
import math
import secrets
import threading
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import structlog

from edge_agent.clock import SYSTEM_CLOCK, Clock
from edge_agent.errors import UserError
from edge_agent.files import replacing

log = structlog.get_logger()

Role = Literal["viewer", "operator"]
MIN_PASSWORD = 10
FREE_FAILURES = 5
LONGEST_WAIT_S = 60.0
"""Short enough that someone else's guessing cannot keep an operator from an alarm for long."""
FORGIVEN_AFTER_S = 900.0
_MOST_TRACKED = 10_000
_PASSWORD, _TOKEN = "scrypt-1", "token-1"


class Login(NamedTuple):
    """One line of the file: ``name:scheme:salt:hash``, and ``:viewer`` for a viewer."""

    name: str
    scheme: str
    salt: str
    digest: str
    role: Role

    @classmethod
    def parse(cls, line: str) -> "Login":
        name, scheme, salt, digest, role = [*line.strip().split(":"), "", "", "", ""][:5]
        return cls(name, scheme, salt, digest, "operator" if role in ("", "operator") else "viewer")

    @property
    def line(self) -> str:
        return ":".join(self if self.role == "viewer" else self[:-1])


class Client(NamedTuple):
    """Who tries to log in."""

    way: Literal["page", "HTTP", "OPC UA"]
    """Each has its own counts of failures. Otherwise a program that goes on sending an old password
    would keep people from the sign-in page for good."""
    address: str


class TooManyFailuresError(Exception):
    def __init__(self, wait_s: float) -> None:
        self.wait_s = math.ceil(wait_s)
        super().__init__(f"Too many failed logins. Try again in {self.wait_s} s.")


def fingerprint(secret: str) -> str:
    """For a secret that is too long and random to be guessed, a plain hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def write_private(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as file:
        Path(file.name).chmod(0o600)
        file.write(content)


def _stretch(password: str, salt: str) -> str:
    typed = password.encode(errors="replace")
    return hashlib.scrypt(typed, salt=salt.encode(), n=2**14, r=8, p=5).hex()


class Users:
    """The file ``users`` is read at each request, so that an edit holds at once."""

    def __init__(self, folder: Path, clock: Clock = SYSTEM_CLOCK) -> None:
        self.path, self.mark = folder / "users", folder / "logins-required"
        self._clock, self._required = clock, False
        self._passed: set[bytes] = set()
        self._secret = secrets.token_bytes(32)
        self._failures: dict[tuple[str, ...], tuple[int, float]] = {}
        """How many there were from an address or for a name, and when the last one was."""
        self._counting, self._guessing = threading.Lock(), threading.Lock()

    @property
    def required(self) -> bool:
        """Once there was a login, deleting the file locks everyone out and lets no one in."""
        if not self._required and (self.path.exists() or self.mark.exists()):
            self._required = True
            with suppress(OSError):
                self._leave_mark()
        return self._required

    def _leave_mark(self) -> None:
        if not self.mark.exists():
            write_private(
                self.mark, b"This console needs a login for as long as this file exists.\n"
            )

    def read(self) -> dict[str, Login]:
        try:
            lines = self.path.read_text("utf-8-sig", errors="replace").splitlines()
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise UserError(
                f"{self.path}: cannot read the logins ({error.strerror}); "
                "the file must belong to the user that runs the console"
            ) from None
        return {login.name: login for login in map(Login.parse, lines) if login.digest}

    def add(self, name: str, password: str, role: Role | None = None) -> Role:
        """Make or change a person's login. Unless told, it keeps its role or is an operator's."""
        if len(password) < MIN_PASSWORD:
            raise UserError(f"the password is too short; use at least {MIN_PASSWORD} characters")
        salt, held = secrets.token_hex(16), self.read().get(name)
        role = role or (held.role if held else "operator")
        self._put(Login(name, _PASSWORD, salt, _stretch(password, salt), role))
        return role

    def add_token(self, name: str, role: Role = "viewer") -> str:
        """Make or replace a program's token. Only its hash is kept."""
        if (held := self.read().get(name)) and held.scheme != _TOKEN:
            raise UserError(f"{name} is a person's login; give the token another name")
        token = secrets.token_hex(32)
        self._put(Login(name, _TOKEN, "", fingerprint(token), role))
        return token

    def remove(self, name: str) -> None:
        logins = self.read()
        if logins.pop(name, None) is None:
            raise UserError(f"{self.path} has no login named '{name}'")
        self._write(logins)

    def _put(self, login: Login) -> None:
        name = login.name
        if (
            not (0 < len(name) <= 100 and name.isprintable() and name == name.strip())
            or ":" in name
        ):
            raise UserError("a user's name has 1 to 100 printable characters, and no colon")
        self._write(self.read() | {name: login})

    def _write(self, logins: dict[str, Login]) -> None:
        write_private(self.path, "".join(f"{each.line}\n" for each in logins.values()).encode())
        self._leave_mark()

    def check_token(self, token: str, address: str) -> Login | None:
        """A right token is never slowed down, as none can be guessed."""
        digest = fingerprint(token)
        for login in self.read().values():
            if login.scheme == _TOKEN and _same(login.digest, digest):
                return login
        # Counted apart, or a scraper with an old token would keep people from signing in.
        self._refuse_if_slowed(("token", address))
        self._fail("(a token)", address, ("token", address))
        return None

    def recall(self, name: str, password: str, client: Client) -> Login | None:
        """The login, if this password needs no stretching to be known as right. It is quick."""
        login = self.read().get(name)
        if login and login.scheme == _TOKEN and _same(login.digest, fingerprint(password)):
            return login
        self._refuse_if_slowed(*_sources(name, client))
        return login if login and self._proof(login, password) in self._passed else None

    def check_password(self, name: str, password: str, client: Client) -> Login | None:
        """It takes a good part of a second, and checks one guess at a time."""
        with self._guessing:
            if login := self.recall(name, password, client):
                return login
            login = self.read().get(name)
            # An unknown name takes as long as a known one.
            digest = _stretch(password, login.salt if login else "")
            if login and login.scheme == _PASSWORD and _same(login.digest, digest):
                self._passed.add(self._proof(login, password))
                return login
            # A name that is no user's may be a password, typed in the wrong field.
            user = name if login else "(unknown)"
            self._fail(user, client.address, *_sources(name, client))
            return None

    def _proof(self, login: Login, password: str) -> bytes:
        typed = f"{login.line}\n{password}".encode(errors="replace")
        return hmac.digest(self._secret, typed, "sha256")

    def _refuse_if_slowed(self, *sources: tuple[str, ...]) -> None:
        for source in sources:
            count, last_s = self._failures.get(source, (0, 0.0))
            wait_s = min(2 ** min(count - FREE_FAILURES, 10), LONGEST_WAIT_S)
            left_s = last_s + wait_s - self._clock.monotonic()
            if count >= FREE_FAILURES and left_s > 0:
                raise TooManyFailuresError(left_s)

    def _fail(self, user: str, address: str, *sources: tuple[str, ...]) -> None:
        now_s = self._clock.monotonic()
        with self._counting:
            for source in sources:
                count, last_s = self._failures.pop(source, (0, 0.0))
                self._failures[source] = count * (now_s - last_s < FORGIVEN_AFTER_S) + 1, now_s
            while len(self._failures) > _MOST_TRACKED:
                del self._failures[next(iter(self._failures))]
        log.warning("login failed", user=user, address=repr(address[:100]))


def _sources(name: str, client: Client) -> list[tuple[str, ...]]:
    return [(client.way, "address", client.address), (client.way, "name", name[:100])]


def _same(stored: str, found: str) -> bool:
    return hmac.compare_digest(stored.encode(), found.encode())
