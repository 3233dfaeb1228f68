"""Opens the data that a page carries, as its scripts do."""

import base64
import json
import re
import zlib


def _blocks(html, attribute):
    found = re.findall(rf'<script type="text/plain" {attribute}>([^<]*)<', html)
    return [json.loads(zlib.decompress(base64.b64decode(text))) for text in found]


def data_of(html):
    return {key: value for block in _blocks(html, 'class="data"') for key, value in block.items()}


def stories_of(html):
    return {own["table"]: own for part in _blocks(html, r'id="part-\d+"') for own in part}


def statuses_of(data):
    return {f"{dataset}.{table}": status for dataset, table, status, *_ in data["tables"]}
