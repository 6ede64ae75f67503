"""The summary's remarks as a paper prints them: what was found, without what to do in Python."""

import re
from typing import Self

# What a reader would call each argument.
_WORDS = {
    "robust": "wild rows set aside",
    "correlation": "correlation of the errors",
    "cov_type": "standard errors",
    "cov_structure": "covariance structure",
    "domain_means": "domain means",
    "common_shocks": "common shocks",
    "other_groups": "other groups",
    "membership": "membership terms",
    "re_var": "variances of the random effects",
    "resid_var": "residual variance",
    "n_subgroups": "number of subgroups",
    "limits": "limits",
    "family": "family",
    "method": "method",
}
_NAMES = "|".join([*_WORDS, "reml", "time", "na_values", "trials", "exposure", "event"])
_CODE = re.compile(rf"\bresults\.[a-z]|\w\(\)|\b({_NAMES})=")
_ADVICE = re.compile(
    r"(Add|Check|Do not|Fit|Give|Look|Merge|Pass|Try|Use|see|to get|pass) [^=]|If "
)
_CLAUSE = re.compile(r"(?<=[.;]) |(?<=:) (?=see |results\.)")
_NAMED = re.compile(r"(alone in one|typical size in [\d,]+ domains?): .*")  # the domains themselves
_CHOICE = re.compile(r"(\w+)=(.*?): (.*)")


class Remark(str):
    """Text with another wording for LaTeX, which is empty if it is to be left out there."""

    printed: str

    def __new__(cls, text: str, printed: str | None = None) -> Self:
        remark = super().__new__(cls, text)
        remark.printed = _without_advice(text) if printed is None else printed
        return remark


def printed(text: str) -> str:
    return text.printed if isinstance(text, Remark) else text


def _without_advice(text: str) -> str:
    """A remark starts with its finding. Saved fits hold theirs as text, so this goes by clauses."""
    first, *rest = _CLAUSE.split(text.strip())
    if first.startswith("Not needed"):
        return ""
    first = _NAMED.sub(r"\1.", first).replace("Outlying, far", "Some domains are far")
    if choice := _CHOICE.fullmatch(first):
        name, value, reason = choice.groups()
        words = _WORDS.get(name, name.replace("_", " ")).capitalize()
        value = re.sub(r"^[\[{]|[\]}]$|'", "", value).replace("ar1", "AR(1)")
        first = f"{words}{f' ({value})' * (value != 'True')}: {reason}"
    first = first.replace("robust=True", "The robust fit").replace("domain_effects", "The fit")
    first = re.sub(r"\bmethod='([\w-]+)'", r"The \1 method", first)
    kept = [clause for clause in rest if not (_CODE.search(clause) or _ADVICE.match(clause))]
    return re.sub(r"[;:]$|;(?= [A-Z])", ".", " ".join([first, *kept]))
