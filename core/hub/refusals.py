"""Why the hub did not give what was asked for, in our words and never in its own."""

import httpx2

from core.errors import AccessError, NetworkError

_GIVE_A_TOKEN = "save an access token in Settings, under Network, or set HF_TOKEN"


class Interrupted(NetworkError):
    """Worth another try in a moment."""


class Unreachable(Interrupted):
    def __init__(self, address: str, untrusted: bool = False) -> None:
        advice = (
            "Its certificate is not trusted: check the computer's clock, and any proxy."
            if untrusted
            else "Check the network connection and try again."
        )
        super().__init__(f"{_name(address)} cannot be reached. {advice}")


def _name(address: str) -> str:
    return "Hugging Face" if address == "https://huggingface.co" else address


def not_the_hub(address: str) -> NetworkError:
    return NetworkError(
        f"The answer from {_name(address)} makes no sense. The network may want you to sign in, "
        "or the hub's address in Settings may be wrong."
    )


def refusal(
    response: httpx2.Response, address: str, repository: str, with_token: bool
) -> NetworkError:
    hub, status = _name(address), response.status_code
    code = response.headers.get("X-Error-Code")
    if code == "GatedRepo":
        step = "use a token that may read gated repositories" if with_token else _GIVE_A_TOKEN
        return AccessError(f"{repository} is gated. Accept its terms on Hugging Face, and {step}.")
    if code in ("EntryNotFound", "RevisionNotFound"):
        return NetworkError(f"{repository} has just changed on {hub}. Try again.")
    if status == 401 and with_token and code != "RepoNotFound":
        return AccessError(f"{hub} does not accept your access token. Replace it or remove it.")
    # To strangers, the hub answers 401 alike for what is private and what does not exist.
    if status in (401, 404) and repository:
        step = "your token does not open it" if with_token else _GIVE_A_TOKEN
        return AccessError(f"{hub} has no repository {repository}. If it is private, {step}.")
    if status == 429:
        return Interrupted(f"{hub} has had too many requests from here. Try again in 5 minutes.")
    if status == 408 or status >= 500:
        return Interrupted(f"{hub} is having trouble (status {status}). Try again later.")
    return NetworkError(f"{hub} refused {repository or 'the search'} (status {status}).")
