"""Language codes and names, so that `tr`, `tur`, `tur_Latn` and `Turkish` identify the same language.

ISO 639 libraries do not fit: Tatoeba uses individual-language codes such as `pes` and `cmn` where other
corpora use those of the macrolanguage, `fa` and `zh`.
"""

from dataclasses import dataclass

# Tatoeba's ISO 639-3 code comes first, followed by the two-letter code and any other codes in use.
_CODES_BY_NAME = {
    "Afrikaans": ("afr", "af"),
    "Amharic": ("amh", "am"),
    "Arabic": ("ara", "ar"),
    "Assamese": ("asm", "as"),
    "Azerbaijani": ("aze", "az"),
    "Belarusian": ("bel", "be"),
    "Bengali": ("ben", "bn"),
    "Bosnian": ("bos", "bs"),
    "Breton": ("bre", "br"),
    "Bulgarian": ("bul", "bg"),
    "Catalan": ("cat", "ca"),
    "Czech": ("ces", "cs", "cze"),
    "Mandarin Chinese": ("cmn", "zh", "zho", "chi"),
    "Crimean Tatar": ("crh",),
    "Welsh": ("cym", "cy", "wel"),
    "Danish": ("dan", "da"),
    "German": ("deu", "de", "ger"),
    "Greek": ("ell", "el", "gre"),
    "English": ("eng", "en"),
    "Esperanto": ("epo", "eo"),
    "Estonian": ("est", "et"),
    "Basque": ("eus", "eu", "baq"),
    "Faroese": ("fao", "fo"),
    "Finnish": ("fin", "fi"),
    "French": ("fra", "fr", "fre"),
    "Frisian": ("fry", "fy"),
    "Scottish Gaelic": ("gla", "gd"),
    "Irish": ("gle", "ga"),
    "Galician": ("glg", "gl"),
    "Gujarati": ("guj", "gu"),
    "Hausa": ("hau", "ha"),
    "Hebrew": ("heb", "he"),
    "Hindi": ("hin", "hi"),
    "Croatian": ("hrv", "hr"),
    "Hungarian": ("hun", "hu"),
    "Armenian": ("hye", "hy", "arm"),
    "Igbo": ("ibo", "ig"),
    "Ido": ("ido", "io"),
    "Interlingua": ("ina", "ia"),
    "Indonesian": ("ind", "id"),
    "Icelandic": ("isl", "is", "ice"),
    "Italian": ("ita", "it"),
    "Javanese": ("jav", "jv"),
    "Japanese": ("jpn", "ja"),
    "Kabyle": ("kab",),
    "Kannada": ("kan", "kn"),
    "Georgian": ("kat", "ka", "geo"),
    "Kazakh": ("kaz", "kk"),
    "Khmer": ("khm", "km"),
    "Kyrgyz": ("kir", "ky"),
    "Korean": ("kor", "ko"),
    "Lao": ("lao", "lo"),
    "Latin": ("lat", "la"),
    "Lithuanian": ("lit", "lt"),
    "Luxembourgish": ("ltz", "lb"),
    "Latvian": ("lvs", "lv", "lav"),
    "Malayalam": ("mal", "ml"),
    "Marathi": ("mar", "mr"),
    "Macedonian": ("mkd", "mk", "mac"),
    "Maltese": ("mlt", "mt"),
    "Mongolian": ("mon", "mn"),
    "Maori": ("mri", "mi", "mao"),
    "Burmese": ("mya", "my", "bur"),
    "Low German": ("nds",),
    "Dutch": ("nld", "nl", "dut"),
    "Norwegian Nynorsk": ("nno", "nn"),
    "Norwegian Bokmål": ("nob", "nb", "no", "nor"),
    "Nepali": ("npi", "ne", "nep"),
    "Occitan": ("oci", "oc"),
    "Punjabi": ("pan", "pa"),
    "Persian": ("pes", "fa", "fas", "per"),
    "Polish": ("pol", "pl"),
    "Portuguese": ("por", "pt"),
    "Romanian": ("ron", "ro", "rum"),
    "Russian": ("rus", "ru"),
    "Sinhala": ("sin", "si"),
    "Slovak": ("slk", "sk", "slo"),
    "Slovenian": ("slv", "sl"),
    "Somali": ("som", "so"),
    "Spanish": ("spa", "es"),
    "Albanian": ("sqi", "sq", "alb"),
    "Serbian": ("srp", "sr"),
    "Swedish": ("swe", "sv"),
    "Swahili": ("swh", "sw", "swa"),
    "Tamil": ("tam", "ta"),
    "Tatar": ("tat", "tt"),
    "Telugu": ("tel", "te"),
    "Tajik": ("tgk", "tg"),
    "Tagalog": ("tgl", "tl", "fil"),
    "Thai": ("tha", "th"),
    "Turkmen": ("tuk", "tk"),
    "Turkish": ("tur", "tr"),
    "Uyghur": ("uig", "ug"),
    "Ukrainian": ("ukr", "uk"),
    "Urdu": ("urd", "ur"),
    "Uzbek": ("uzb", "uz"),
    "Vietnamese": ("vie", "vi"),
    "Xhosa": ("xho", "xh"),
    "Yiddish": ("yid", "yi"),
    "Yoruba": ("yor", "yo"),
    "Cantonese": ("yue",),
    "Malay": ("zsm", "ms", "msa", "may"),
    "Zulu": ("zul", "zu"),
}


@dataclass(frozen=True)
class Language:
    """A language's English name and all of its codes."""

    name: str
    codes: tuple[str, ...]

    @property
    def tatoeba_code(self) -> str:
        return self.codes[0]

    @property
    def short_code(self) -> str:
        """The two-letter code, which Moses and IWSLT use, if there is one."""
        return min(self.codes, key=len)


_LANGUAGE_BY_LABEL = {
    label: Language(name, codes) for name, codes in _CODES_BY_NAME.items() for label in (name.lower(), *codes)
}
ENGLISH = _LANGUAGE_BY_LABEL["eng"]


def find_language(label: str) -> Language | None:
    """Return the language with this code or name, or None. A script or region suffix is ignored."""
    return _LANGUAGE_BY_LABEL.get(_strip_variant(label))


def get_language(label: str) -> Language:
    """Return `find_language(label)` or, for an unknown label, a language whose only code is that label."""
    code = _strip_variant(label)
    return find_language(label) or Language(code, (code,))


def get_language_pair(codes: tuple[str, str]) -> tuple[Language, Language]:
    """Return the languages of a source code and a target code."""
    return get_language(codes[0]), get_language(codes[1])


def normalize_code(code: str) -> str:
    """Return the form in which `pt-BR` and `pt_br` are equal."""
    return code.replace("-", "_").casefold()


def _strip_variant(label: str) -> str:
    return normalize_code(label).partition("_")[0]
