"""A shop's strings. Its engine writes chariot, and its editors panier."""

import pandas as pd

import cfl

VERBS = {"Open": "Ouvrir", "Empty": "Vider", "Share": "Partager", "Print": "Imprimer"}
NOUNS = {
    "cart": "chariot",
    "file": "fichier",
    "report": "rapport",
    "table": "tableau",
    "map": "plan",
}
NEW = ("Delete the cart now", "Supprimer le chariot maintenant")
FIXED = "Supprimer le panier maintenant"


def shop_rows(count=200, right="panier", first=0, **columns):
    rows = []
    for k in range(first, first + count):
        verb, noun = list(VERBS)[k // 5 % 4], list(NOUNS)[k % 5]
        output = f"{VERBS[verb]} le {NOUNS[noun]} numéro {k}"
        row = {"id": k, "x": f"{verb} {noun} number {k}", "y": output}
        rows.append(row | {"correction": output.replace("chariot", right)} | columns)
    return pd.DataFrame(rows)


def import_rows(*frames, out="log", keep=()):
    frame = pd.concat(frames)
    roles = {name: name for name in frame if name not in keep}
    return cfl.import_log(cfl.ImportSettings(files=frame, **roles, keep=keep, out=out))


def learn(logs="log", out="model", **options):
    return cfl.learn(cfl.LearnSettings(logs=logs, out=out, **options))


def translated(source=NEW[0], output=NEW[1], policy="model", **options):
    systems = {"engine": [output]}
    settings = cfl.TranslateSettings(policy=policy, source=[source], systems=systems, **options)
    return cfl.translate(settings)[0]
