"""The glossary, which gives the everyday words and phrases for the words that tools use.

It is general vocabulary, and names no server or tool. Any form of a word matches.
"""

from typing import Final

GLOSSARY: Final = {
    # Actions
    "create": (
        "make, new, start, set up, begin, fresh, brand new, build, generate, draw up, put "
        "together, spin up, raise, establish, compose, draft, initialize, blank, produce"
    ),
    "add": "append, insert, put, include, tack on, stick",
    "delete remove": (
        "get rid of, throw away, throw out, erase, wipe, trash, discard, bin, scrap, purge, "
        "forget, clean up, clear, destroy, tear down, take off, take down, no longer, toss, "
        "ditch, drop, expunge, eliminate, unwanted, do away with, scratch, nuke, strike"
    ),
    "update edit": (
        "change, modify, fix, correct, alter, amend, revise, adjust, tweak, reword, rewrite, "
        "mark, swap, replace, typo, set, reopen, overwrite, redo, bump, postpone, reschedule"
    ),
    "search find": (
        "look for, look up, locate, track down, dig up, hunt, seek, where is, where are, where "
        "did, is there, are there, anywhere, mention, lost, grep, look through, go through, comb, "
        "scan, discover, called, named, containing"
    ),
    "list": (
        "which, what are, enumerate, overview, browse, inside, what is in, contents, everything, "
        "inventory"
    ),
    "get read": (
        "show, see, view, display, look at, pull up, bring up, fetch, check, print, say, what "
        "does, open, peek, inspect, skim, retrieve, print out"
    ),
    "details info": "tell me about, more about, information, properties",
    "write save": (
        "store, jot, put down, note down, keep, dump, record, persist, export, write down"
    ),
    "move": "put, relocate, transfer, shift, file away, tidy, shove, organize, organise",
    "rename move": "different name, another name, new name, call it, change the name",
    "copy": "duplicate, clone, replicate, back up, replica",
    "run execute": "launch, kick off, trigger, invoke, fire off",
    "stop close": "quit, exit, shut, kill, halt, terminate, abort, done, finish",
    "cancel": "call off, scrap, abort",
    "restart": "reboot, bounce",
    "wait": (
        "pause, hold on, hang on, sleep, until, delay, give it a moment, finish loading, seconds"
    ),
    "undo revert": "roll back, take back, put back, restore",
    "upload": "attach, send a file",
    "download": "save a copy, grab",
    "compare diff": "difference, differ, what changed, changes",
    "history log": (
        "recent, lately, earlier, latest, past, happened, catch up, miss, yesterday, last week, "
        "this morning, previously, timeline, activity"
    ),
    "status": "state, progress, healthy, pass, fail, green, ready, alive",
    "enable": "turn on, switch on, activate",
    "disable": "turn off, switch off, deactivate, mute, silence",
    "convert": "turn into, transform",
    "validate": "verify, make sure, is it valid",
    "subscribe watch": "keep an eye on, keep me posted, follow",
    "count": "how many, number of",
    "sort": "order, rank, arrange",
    "filter query": "narrow down, matching",
    "assign update": "hand over, give to, delegate",
    "share permission": "access, allowed, permitted, let in",
    "complete close": "done, finish, tick off, check off, cross off, resolve",
    # People
    "user": (
        "person, people, who, someone, somebody, colleague, coworker, teammate, member, staff, "
        "employee, developer, account, everyone, folks, everybody, contributor, author, roster, "
        "works here"
    ),
    "user profile": "job title, contact details, bio, phone number, email address",
    "current user self": "who am i, my account, signed in, logged in",
    # Files
    "directory": "folder, subfolder, mkdir, dir, desktop, ls, downloads",
    "file": "document, doc, pdf, txt, csv, attachment",
    "file filesystem": (
        "disk, computer, laptop, hard drive, locally, machine, pc, mac, storage, hard disk"
    ),
    "size": "big, large, small, space, heavy, bytes",
    "file metadata": (
        "how big, how large, how old, last changed, last modified, last edited, last touched, who "
        "owns, file size, timestamp"
    ),
    "tree structure": "layout, laid out, hierarchy, outline, organized, organised, nested",
    "image media": "photo, picture, pic, graphic, png, jpg",
    "audio media": "sound, song, recording, music",
    "archive compress": "zip, unzip, pack",
    "multiple": "several, many, bunch, at once, together, batch, bulk, both",
    # Code
    "issue": (
        "ticket, bug, defect, problem, bug report, feature request, complaint, glitch, crash, "
        "broken, backlog, regression, wishlist, complain"
    ),
    "create issue": (
        "file a ticket, file a bug, report a bug, report a problem, log a bug, open a ticket"
    ),
    "repository": "repo, codebase, project, open source",
    "pull request merge request": (
        "pr, prs, mr, patch, my changes, proposed change, contribution, proposal, submission, "
        "code review, changeset"
    ),
    "merge": "land, ship, combine, integrate, fold in, accept",
    "review": (
        "approve, sign off, reviewer, lgtm, look over, feedback, verdict, reject, request "
        "changes, critique, vet"
    ),
    "fork": "own copy, my copy, personal copy",
    "branch": "offshoot, side branch",
    "commit": (
        "check in, checkpoint, revision, who changed, changelog, save my work, save point, "
        "version control"
    ),
    "stage add": "get ready to commit, track",
    "reset": "unstage, by mistake, start over",
    "push": "publish, upload",
    "checkout": "switch branch, change branch",
    "code": "function, class, snippet, source, variable, method",
    "status checks workflow": "ci, build, pipeline, tests",
    "release tag": "version",
    "update branch": "up to date, sync, rebase",
    # Chat and mail
    "send post message": (
        "tell, notify, let know, announce, ping, inform, alert, drop a note, drop a line, say "
        "hello, say hi, broadcast, shout, dm, heads up, write to, reach out, say to, say thanks, "
        "greet, thank, wish, share with, spread the word, mention to, text, nudge, warn"
    ),
    "message channel": (
        "chat, team, conversation, talk, discuss, everyone, crew, everybody, colleagues, "
        "coworkers, said"
    ),
    "channel": "room, group",
    "reply": "answer, respond, get back to, write back, follow up, response",
    "comment": "remark, feedback, chime in, weigh in, leave a note, annotate, discussion",
    "thread": "replies, follow-ups, side conversation, underneath",
    "reaction emoji": (
        "thumbs up, smiley, heart, react, like button, upvote, clap, emoticon, thumbs down"
    ),
    "email": (
        "mail, inbox, letter, mailbox, spam, newsletter, e-mail, unread, correspondence, cc, sender"
    ),
    "draft": "unsent, without sending, prepare",
    "forward": "pass on, send on",
    "label": "tag, category, flag",
    # Time and tasks
    "calendar event": (
        "meeting, appointment, agenda, schedule, book, invite, diary, call with, standup, plans, "
        "catch-up call"
    ),
    "availability": "free, busy, slot, available",
    "task": (
        "todo, to do list, chore, errand, reminder, remind, action item, to-do item, assignment, "
        "checklist"
    ),
    "due date": "deadline, overdue",
    "current time": "what time, clock, what day, today's date, right now in, time is it",
    "timezone": "time zone",
    # Notes and memory
    "page": (
        "wiki, doc, note, article, handbook, notebook, knowledge base, journal, minutes, write- "
        "up, memo, spec, guide"
    ),
    "block content": "paragraph, section, bullet, heading, passage",
    "memory add": (
        "remember, memorize, memorise, keep in mind, bear in mind, don't forget, note that, make "
        "a note, take note, for later, next time, learn that, hold on to"
    ),
    "memory search": (
        "recall, you know, you remember, told you, did i say, did i tell, have i told, know "
        "about, remind me what"
    ),
    "memory knowledge": "forget, fact, remember, memories, learned",
    "observation": "fact",
    "relation": (
        "link, connect, relationship, related, associate, works for, works at, reports to, "
        "married to, friend of, belongs to, knows"
    ),
    # Data
    "database": "table, db, tracker, spreadsheet, board, crm, dataset, ledger",
    "record row": "entry, item, line",
    "field property schema": "column, attribute",
    "query": "rows, records, entries, sql",
    "sheet workbook": "spreadsheet, excel, xlsx, worksheet",
    "aggregate pivot": "break down, group by, summary, totals",
    "chart": "graph, plot, diagram, visualize, visualise",
    "formula": "sum, total, average, calculate, add up",
    "format": "bold, colour, color, font, highlight, style",
    # The web
    "browser page": (
        "website, site, webpage, homepage, chrome, firefox, safari, surf, web app, edge browser, "
        "tab"
    ),
    "web search": "internet, online, google, news, headlines, research",
    "fetch url content": "article, link, blog post, scrape, summarize, summarise",
    "snapshot page text": "on the page, on this site, on the screen, page say, site say",
    "drag drop": "slide, pull over, reorder",
    "navigate url": (
        "visit, go to, head to, web address, com, org, www, http, https, load, browse to, open "
        "the site, open a website, open a link"
    ),
    "back": "previous, return, before",
    "click": "tap, press, hit, button, link, push the button, tick, checkbox, toggle",
    "type text": "enter, key in, box, input, search bar, text field, text box",
    "fill form": "questionnaire, signup, survey, fields, fill out, register, application form",
    "key keyboard": "escape, shortcut, arrow, hit enter, press enter",
    "select option": "choose, pick, dropdown, menu",
    "hover": "mouse, cursor, pointer, tooltip",
    "dialog": "popup, pop up, alert, prompt, confirmation, dismiss, modal, ok box, are you sure",
    "screenshot": (
        "screen, capture, picture of, image of, photo of, looks, snap, screengrab, screen grab, "
        "screencap"
    ),
    "resize window": (
        "bigger, smaller, wider, narrower, phone, mobile, viewport, maximize, tiny, shrink, "
        "enlarge, full screen, tablet"
    ),
    "console": "error, warning",
    "network request": "traffic, api call, ajax, xhr",
    "javascript evaluate": "script, js",
    # Places
    "directions route": (
        "get to, get there, get from, way to, take me, way home, journey, trip, travel, quickest "
        "way, fastest way, shortest way, which way, itinerary, guide me"
    ),
    "distance": (
        "how far, how long, miles, kilometers, kilometres, km, commute, eta, apart, travel time, "
        "how many minutes, far away"
    ),
    "search places nearby": (
        "near, nearest, closest, around here, close by, somewhere, where can i, near me, in my "
        "area, local, in town, neighborhood, walking distance"
    ),
    "place": (
        "restaurant, cafe, coffee, shop, store, hotel, bar, pharmacy, museum, business, venue, "
        "station, eat, dentist, doctor, hospital, gym, supermarket, atm, park, petrol, gas "
        "station, food, lunch, dinner"
    ),
    "place details": "opening hours, rating, closing time, opening times, stars",
    "coordinates geocode": "latitude, longitude, gps, lat, on the map, on a map",
    "address": "street, postcode",
    "elevation": "altitude, how high, how tall, sea level, height, how far up, mountain, hill",
    "weather forecast": (
        "rain, snow, sunny, hot, cold, warm, temperature, umbrella, coat, jacket, windy, storm, "
        "freezing, chilly, cloudy, humid, degrees, outside, sunscreen"
    ),
    "driving": "car, drive",
    "walking": "on foot, stroll",
    "bicycling": "bike, cycle, bicycle",
    "transit": "bus, train, subway, metro, tram, public transport, underground, ferry, tube",
    # Systems and business
    "logs": "output, stack trace, printed",
    "deploy": "roll out, go live, ship, install",
    "scale replicas": "more copies, more instances, capacity",
    "container pod": "app, service, workload, cluster, production, staging",
    "instance node": "vm, virtual machine, machine, server",
    "shell command": "terminal, bash, command line",
    "secret": "password, credential, api key",
    "metrics": "cpu, usage, performance, slow, latency",
    "payment": "pay, charge, money",
    "refund": "money back, reimburse",
    "invoice": "bill",
    "customer": "client, buyer",
    "price": "cost, how much",
    "order": "purchase, buy",
    "contact": "address book, phone book",
    "documentation": "docs, manual, how to use, reference, tutorial",
    "transcript": "captions, subtitles, dictation",
    "video": "clip, movie, film, footage",
    "translate": "in english, in french, in spanish, in german, in chinese",
}
