"use strict";(self.rspackChunkipygpu=self.rspackChunkipygpu||[]).push([[232],{475(r,e,o){var t=o(601),i=o.n(t),n=o(314),p=(o.n(n))()(i());p.push([r.id,`#ipygpu-sidebar {
  min-width: var(--jp-sidebar-min-width, 250px);
  overflow-y: auto;
  background: var(--jp-layout-color1);
  color: var(--jp-ui-font-color1);
  font-size: var(--jp-ui-font-size1);
}

.ipygpu-row {
  display: flex;
  align-items: center;
  justify-content: space-between;
  gap: 6px;
}

.ipygpu-top {
  padding: 6px 12px;
  border-bottom: var(--jp-border-width) solid var(--jp-border-color2);
}

.ipygpu-top button,
.ipygpu-top select {
  min-width: 0;
  height: 24px;
  padding: 0 4px;
  white-space: nowrap;
  border: var(--jp-border-width) solid var(--jp-border-color1);
  border-radius: 2px;
  background: var(--jp-layout-color1);
  color: inherit;
  font: inherit;
  cursor: pointer;
}

.ipygpu-top button:hover,
.ipygpu-holders li:hover {
  background: var(--jp-layout-color2);
}

#ipygpu-sidebar :focus-visible {
  outline: 2px solid var(--jp-brand-color1);
  outline-offset: -1px;
}

.ipygpu-grid {
  display: grid;
  grid-template-columns: repeat(auto-fit, minmax(230px, 1fr));
}

.ipygpu-section {
  min-width: 0;
  padding: 8px 12px 10px;
  border-bottom: var(--jp-border-width) solid var(--jp-border-color2);
}

.ipygpu-device {
  display: flex;
  flex-direction: column;
}

/* Side by side, the charts line up however many holders each GPU has. */
.ipygpu-device .ipygpu-holders {
  flex: 1;
}

.ipygpu-legend {
  padding: 6px 12px;
}

.ipygpu-host {
  margin-top: -1px;
  border-top: var(--jp-border-width) solid var(--jp-border-color2);
}

.ipygpu-section h3 {
  margin: 0;
  font-size: inherit;
  font-weight: 600;
}

.ipygpu-clip {
  min-width: 0;
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}

.ipygpu-figure {
  flex: none;
  font-variant-numeric: tabular-nums;
}

.ipygpu-quiet {
  color: var(--jp-ui-font-color2);
  font-size: var(--jp-ui-font-size0);
  line-height: 1.5;
}

.ipygpu-notice {
  margin: 8px 12px;
  padding: 2px 8px;
  border-left: 3px solid var(--jp-warn-color1);
}

.ipygpu-old {
  opacity: 0.45;
}

.ipygpu-bar {
  display: flex;
  height: 10px;
  margin: 5px 0;
  overflow: hidden;
  border-radius: 2px;
  background: var(--jp-layout-color2);
}

.ipygpu-bar > * {
  box-shadow: inset -1px 0 var(--jp-layout-color1);
}

.ipygpu-holders {
  margin: 0 -12px;
  padding: 0;
  list-style: none;
}

.ipygpu-holders li {
  min-height: 22px;
  padding: 1px 6px 1px 12px;
}

.ipygpu-holders button {
  padding: 0;
  border: none;
  background: none;
  color: inherit;
  font: inherit;
  text-align: left;
  cursor: pointer;
}

.ipygpu-swatch {
  flex: none;
  width: 9px;
  height: 9px;
  border-radius: 2px;
}

.ipygpu-who {
  flex: 1;
}

.ipygpu-end {
  display: flex;
  flex: none;
  width: 16px;
}

.ipygpu-chart {
  display: block;
  width: 100%;
  height: 36px;
  margin: 5px 0 3px;
  background: color-mix(in srgb, var(--jp-layout-color2) 45%, transparent);
}

.ipygpu-chart path {
  fill: none;
  vector-effect: non-scaling-stroke;
}

.ipygpu-chart .ipygpu-area {
  fill: var(--jp-brand-color1);
  opacity: 0.35;
}

.ipygpu-chart .ipygpu-memory {
  stroke: var(--jp-brand-color1);
  stroke-width: 1.5;
}

.ipygpu-chart .ipygpu-busy {
  stroke: var(--jp-ui-font-color2);
  stroke-dasharray: 3 2;
}

.ipygpu-status {
  height: var(--jp-statusbar-height, 24px);
  padding: 0 5px;
  border: none;
  background: none;
  color: var(--jp-ui-font-color1);
  font-family: var(--jp-ui-font-family);
  font-size: var(--jp-ui-font-size1);
  cursor: pointer;
}

.ipygpu-device .ipygpu-full {
  padding: 0 4px;
  border-radius: 2px;
  font-size: var(--jp-ui-font-size0);
  white-space: nowrap;
}

.ipygpu-device .ipygpu-full,
.ipygpu-status.ipygpu-full {
  background: var(--jp-warn-color2);
  color: #000;
}

.jp-Dialog-content:has(.ipygpu) {
  max-height: 85vh;
}
`,""]),o.d(e,{},{A:p})},314(r){r.exports=function(r){var e=[];return e.toString=function(){return this.map(function(e){var o="",t=void 0!==e[5];return e[4]&&(o+="@supports (".concat(e[4],") {")),e[2]&&(o+="@media ".concat(e[2]," {")),t&&(o+="@layer".concat(e[5].length>0?" ".concat(e[5]):""," {")),o+=r(e),t&&(o+="}"),e[2]&&(o+="}"),e[4]&&(o+="}"),o}).join("")},e.i=function(r,o,t,i,n){"string"==typeof r&&(r=[[null,r,void 0]]);var p={};if(t)for(var a=0;a<this.length;a++){var u=this[a][0];null!=u&&(p[u]=!0)}for(var s=0;s<r.length;s++){var c=[].concat(r[s]);t&&p[c[0]]||(void 0!==n&&(void 0===c[5]||(c[1]="@layer".concat(c[5].length>0?" ".concat(c[5]):""," {").concat(c[1],"}")),c[5]=n),o&&(c[2]&&(c[1]="@media ".concat(c[2]," {").concat(c[1],"}")),c[2]=o),i&&(c[4]?(c[1]="@supports (".concat(c[4],") {").concat(c[1],"}"),c[4]=i):c[4]="".concat(i)),e.push(c))}},e}},601(r){r.exports=function(r){return r[1]}},72(r){var e=[];function o(r){for(var o=-1,t=0;t<e.length;t++)if(e[t].identifier===r){o=t;break}return o}function t(r,t){for(var i={},n=[],p=0;p<r.length;p++){var a=r[p],u=t.base?a[0]+t.base:a[0],s=i[u]||0,c="".concat(u," ").concat(s);i[u]=s+1;var l=o(c),d={css:a[1],media:a[2],sourceMap:a[3],supports:a[4],layer:a[5]};if(-1!==l)e[l].references++,e[l].updater(d);else{var g=function(r,e){var o=e.domAPI(e);return o.update(r),function(e){e?(e.css!==r.css||e.media!==r.media||e.sourceMap!==r.sourceMap||e.supports!==r.supports||e.layer!==r.layer)&&o.update(r=e):o.remove()}}(d,t);t.byIndex=p,e.splice(p,0,{identifier:c,updater:g,references:1})}n.push(c)}return n}r.exports=function(r,i){var n=t(r=r||[],i=i||{});return function(r){r=r||[];for(var p=0;p<n.length;p++){var a=o(n[p]);e[a].references--}for(var u=t(r,i),s=0;s<n.length;s++){var c=o(n[s]);0===e[c].references&&(e[c].updater(),e.splice(c,1))}n=u}}},659(r){var e={};r.exports=function(r,o){var t=function(r){if(void 0===e[r]){var o=document.querySelector(r);if(window.HTMLIFrameElement&&o instanceof window.HTMLIFrameElement)try{o=o.contentDocument.head}catch(r){o=null}e[r]=o}return e[r]}(r);if(!t)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");t.appendChild(o)}},540(r){r.exports=function(r){var e=document.createElement("style");return r.setAttributes(e,r.attributes),r.insert(e,r.options),e}},56(r,e,o){r.exports=function(r){var e=o.nc;e&&r.setAttribute("nonce",e)}},825(r){r.exports=function(r){if("u"<typeof document)return{update:function(){},remove:function(){}};var e=r.insertStyleElement(r);return{update:function(o){var t,i,n;t="",o.supports&&(t+="@supports (".concat(o.supports,") {")),o.media&&(t+="@media ".concat(o.media," {")),(i=void 0!==o.layer)&&(t+="@layer".concat(o.layer.length>0?" ".concat(o.layer):""," {")),t+=o.css,i&&(t+="}"),o.media&&(t+="}"),o.supports&&(t+="}"),(n=o.sourceMap)&&"u">typeof btoa&&(t+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(n))))," */")),r.styleTagTransform(t,e,r.options)},remove:function(){var r;null===(r=e).parentNode||r.parentNode.removeChild(r)}}}},113(r){r.exports=function(r,e){if(e.styleSheet)e.styleSheet.cssText=r;else{for(;e.firstChild;)e.removeChild(e.firstChild);e.appendChild(document.createTextNode(r))}}},579(r,e,o){var t=o(72),i=o.n(t),n=o(825),p=o.n(n),a=o(659),u=o.n(a),s=o(56),c=o.n(s),l=o(540),d=o.n(l),g=o(113),f=o.n(g),h=o(475),y={};y.styleTagTransform=f(),y.setAttributes=c(),y.insert=u().bind(null,"head"),y.domAPI=p(),y.insertStyleElement=d(),i()(h.A,y),h.A&&h.A.locals&&h.A.locals}}]);